# Written by `make results`.
table1-cifar10:
  Kaiming, oracle:
    value: 63.808
    low: null
    high: null
    spec: .2f
  Hcore*, oracle:
    value: 65.569
    low: null
    high: null
    spec: .2f
  Gain, oracle:
    value: 1.761
    low: 1.411174138
    high: 2.110825862
    spec: +z.2f
  Gain, cross-fitted:
    value: 1.565
    low: 1.073993763
    high: 2.056006237
    spec: +z.2f
  Gain, final:
    value: 0.779833333
    low: 0.378873398
    high: 1.180793269
    spec: +z.2f
  Sweep: 10 seeds, 150 epochs
table1-cifar100:
  Kaiming, oracle:
    value: 32.323333333
    low: null
    high: null
    spec: .2f
  Hcore*, oracle:
    value: 33.696666667
    low: null
    high: null
    spec: .2f
  Gain, oracle:
    value: 1.373333333
    low: 1.085416164
    high: 1.661250502
    spec: +z.2f
  Gain, cross-fitted:
    value: 1.033333333
    low: -0.896049161
    high: 2.962715828
    spec: +z.2f
  Gain, final:
    value: 0.669259259
    low: 0.167445653
    high: 1.171072865
    spec: +z.2f
  Sweep: 3 seeds, 150 epochs
table1-mnist:
  Kaiming, oracle:
    value: 98.743333333
    low: null
    high: null
    spec: .2f
  Hcore*, oracle:
    value: 98.786666667
    low: null
    high: null
    spec: .2f
  Gain, oracle:
    value: 0.043333333
    low: -0.032558327
    high: 0.119224994
    spec: +z.2f
  Gain, cross-fitted:
    value: -0.026666667
    low: -0.219620907
    high: 0.166287574
    spec: +z.2f
  Gain, final:
    value: -0.267222222
    low: -0.468055363
    high: -0.066389081
    spec: +z.2f
  Sweep: 3 seeds, 150 epochs
accuracy-mnist-convexity:
  δ=1:
    value: 98.262
    low: 98.235064387
    high: 98.288935613
    spec: .2f
  δ=0.9:
    value: 98.205
    low: 98.166366312
    high: 98.243633688
    spec: .2f
  δ=0.5:
    value: 98.156
    low: 98.087451702
    high: 98.224548298
    spec: .2f
  δ=0.3:
    value: 98.098
    low: 98.050812946
    high: 98.145187054
    spec: .2f
  scaled_start scale=0.9:
    value: 98.24
    low: 98.211187699
    high: 98.268812301
    spec: .2f
  scaled_start scale=0.5:
    value: 98.201
    low: 98.130549551
    high: 98.271450449
    spec: .2f
  scaled_start scale=0.3:
    value: 98.245
    low: 98.201913312
    high: 98.288086688
    spec: .2f
accuracy-quora-convexity:
  δ=1:
    value: 77.54
    low: 77.343087592
    high: 77.736912408
    spec: .2f
  δ=0.8:
    value: 77.338
    low: 76.986870242
    high: 77.689129758
    spec: .2f
  δ=0.5:
    value: 77.162
    low: 77.002167408
    high: 77.321832592
    spec: .2f
  δ=0.1:
    value: 70.296
    low: 68.026630171
    high: 72.565369829
    spec: .2f
