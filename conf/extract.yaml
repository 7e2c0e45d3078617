defaults:
  - defaults/extract@_global_
  - shared/command@_global_
  - _self_
  - features: mfcc
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  help:
    header: |
      Write each recording's frames as a (frames, values) .npy file, mirroring subfolders.

        python -m ascgpu.extract features=mfcc input=FILE_OR_DIR output_dir=OUT

      Choices:
