"""What every layer uses: errors, typed settings, kinds, ragged batches and safe writing."""
