"""The whole path from labelled images to an annotated video, on pictures that it draws."""
