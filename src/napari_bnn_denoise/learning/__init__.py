"""Learning from the image itself, and the exam that decides how much of that to use."""
