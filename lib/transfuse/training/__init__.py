"""Training: images -> transforms -> model -> loss -> checkpoint. Start at `run.train`."""
