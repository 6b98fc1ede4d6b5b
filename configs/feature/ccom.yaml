kind: ccom
upper_limit: zero  # what becomes of a weight above 0.2: zero (the paper), clip or none
