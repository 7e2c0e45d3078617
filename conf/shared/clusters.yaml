unit: frame # or clip: cluster the clips' mean frames
scaled: true # false: distances on unstandardised values
decision: best # or mixture: combine a class's subclasses in every frame
restarts: 5
iterations: 100
