# `clusters` and `experiment` must stay out of this list, or `+clusters=...` would be refused.
defaults:
  - shared/command@_global_
  - _self_
  - data: demo
  - features: mfcc
  - system: gmm
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
final: true # after cross-validation, train on everything and save the model
cache_dir: null # null: the user's cache folder
memory_gb: 3 # for features; beyond it they stream from disk
gpu_memory_gb: null # null: what is free
gpus: null # such as [0,2], within CUDA_VISIBLE_DEVICES; null: all

hydra:
  help:
    header: |
      Cross-validate a system on labelled recordings, then train and save a model.

        python -m ascgpu.train +clusters=auto_db
        python -m ascgpu.train data=folder data.path=DIR system=ensemble output_dir=OUT
        python -m ascgpu.train -m +clusters=fixed clusters.k=1,2,3 seed=0,1

      Choices (+clusters and +experiment take a plus sign):
        data: demo, folder, table, dcase, tut2016, tut2017, tau2019, tau2020, esc50, urbansound8k
        system: gmm, svm, fusion, hierarchy, mlp, ensemble
        +clusters: fixed, manual, auto_ch, auto_db
        +experiment: thesis_manual, report_fusion, report_hierarchy
