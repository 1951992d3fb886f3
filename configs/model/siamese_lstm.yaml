# The second paper's Quora network.
name: siamese_lstm
_target_: hcore_init.models.siamese.SiameseLSTM
hidden: 100
