"""Images as users have them: axes, calibration, and lazy reading and writing. No torch."""
