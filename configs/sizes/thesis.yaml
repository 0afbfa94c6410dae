# The size and length of thesis.yaml without its losses, to lay over any variant.
registrar.width: 32
train: {minutes: null, steps: 4000, batch: 20, registrar_rate: 1e-4, decay: false}
