"""`evaluate`: probes that score an encoder, and the verdict on two encoders."""
