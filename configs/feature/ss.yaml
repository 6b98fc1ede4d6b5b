kind: ss
