# The commands manage their own folders and messages.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
  help:
    template: |
      ${hydra.help.header}  features: mfcc, mfcc_dcase2016, logmel, field_logmel, call_spectrum, waveform, nobtc, scfc, cqcc, short_term, pretrained

      Settings (change one with key=value):

      $CONFIG
      Hydra's own options: --hydra-help
