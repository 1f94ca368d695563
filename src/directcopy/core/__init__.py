"""What every other package uses: errors, progress, settings, devices, and the guard for outputs."""
