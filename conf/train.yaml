# `clusters` and `experiment` must stay out of this list, or `+clusters=...` would be refused.
defaults:
  - defaults/train@_global_
  - shared/command@_global_
  - _self_
  - data: demo
  - features: mfcc
  - system: auto
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  help:
    header: |
      Cross-validate a system on labelled recordings, then train and save a model.

        python -m ascgpu.train data=folder data.path=DIR output_dir=OUT
        python -m ascgpu.train data=spans data.path=DIR
        python -m ascgpu.train +clusters=auto_db
        python -m ascgpu.train -m +clusters=fixed clusters.k=1,2,3 seed=0,1

      Choices (+clusters and +experiment take a plus sign):
        data: demo, folder, spans, table, dcase, tut2016, tut2017, tau2019, tau2020, esc50,
              urbansound8k
        system: auto, ensemble, detector, cnn, gmm, svm, fusion, hierarchy, mlp
        +clusters: fixed, manual, auto_ch, auto_db
        +experiment: thesis_manual, report_fusion, report_hierarchy
