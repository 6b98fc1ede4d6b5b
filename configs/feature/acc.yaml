kind: acc
