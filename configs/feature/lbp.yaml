kind: lbp
form: plain  # or cumulative; or published, which repeats a fault behind the published figure
