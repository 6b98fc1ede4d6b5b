kind: bas
