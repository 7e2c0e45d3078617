defaults:
  - shared/command@_global_
  - _self_
  - features: mfcc
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null # a file or a folder
data:
  input: audio # or logmel
  rate: null # null: the lowest among the files
  frame_rate: 50

hydra:
  help:
    header: |
      Write each recording's frames as a (frames, values) .npy file, mirroring subfolders.

        python -m ascgpu.extract features=mfcc input=FILE_OR_DIR output_dir=OUT

      Choices:
