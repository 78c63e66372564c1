"""From files, folders and uploads to RGB pixels, within limits."""
