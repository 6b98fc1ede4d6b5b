kind: gch
