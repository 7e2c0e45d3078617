kind: ensemble
# Views that need audio or stereo are left out where the data has none.
use: [percentiles, slopes, patterns, wide_patterns, long_patterns, modulation, fisher, ivector]
dimensions: 256 # principal axes kept of each view
shrinkage: 0.003
gamma: 0.7
ridge: 0.03
views: # a setting that is not listed, such as a pattern's `zones`, takes a plus sign
  percentiles:
    kind: percentiles
    of: &logmel {kind: logmel, bands: 60, squared: true, floor: 1.0e-8}
  slopes: {kind: percentiles, of: *logmel, slopes: true}
  patterns: {kind: patterns, of: *logmel, ternary: true, margin: 0.7}
  wide_patterns: {kind: patterns, of: *logmel, frame_step: 2, band_step: 2}
  long_patterns: {kind: patterns, of: *logmel, frame_step: 4}
  modulation: {kind: modulation, of: *logmel}
  fisher: {kind: fisher, of: {kind: mfcc}, components: 64, centred: true}
  ivector: {kind: ivector, of: {kind: mfcc}, components: 64, dimensions: 100, lda: false}
  # Not in `use`. For binaural data; the model then refuses mono input.
  side_percentiles:
    kind: percentiles
    of: &side {kind: logmel, channel: side, bands: 60, squared: true, floor: 1.0e-8}
  side_patterns: {kind: patterns, of: *side, ternary: true, margin: 0.7}
  # Not in `use`: they add nothing to the views above.
  covariance: {kind: covariance, of: {kind: mfcc}}
  supervector: {kind: supervector, of: {kind: mfcc}, components: 64, relevance: 16}
