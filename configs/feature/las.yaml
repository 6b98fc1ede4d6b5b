kind: las
