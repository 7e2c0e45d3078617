input: audio # or logmel, features: .npy files of (frames, values)
rate: null # null: the lowest in the training data
frame_rate: 50 # of .npy files
folds: null # null: the data's own, or else 5; a number: always make that many
pattern: null # a regular expression for file names, with (?P<group>...) or (?P<fold>...)
group_level: null # the folder depth that names the group; 0 is the top
test: null # a separate test set: a folder, a table, or `evaluation` for TUT's
clip_seconds: null # cut longer files into clips
on_error: stop # or skip
