"""How much better `data label` labels than its model detects."""
