"""Where results go. Each output runs on a thread of its own, behind a bounded queue."""
