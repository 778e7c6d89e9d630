"""Reading detection transformers: RT-DETR, D-FINE, DEIM, RF-DETR and DETR itself."""
