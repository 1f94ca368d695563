"""What a run leaves behind: its folder, its encoder, and exports of it."""
