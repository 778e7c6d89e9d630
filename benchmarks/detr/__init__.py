"""Detection transformers: the AP that each precision keeps."""
