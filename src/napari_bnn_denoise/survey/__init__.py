"""What is found out about an image before any learning: its noise, its defects, and which planes are alike."""
