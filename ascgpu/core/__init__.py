"""What every layer uses: errors, typed settings, kinds, ragged batches and safe writing."""

__version__ = "0.3.0"
