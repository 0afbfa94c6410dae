# MDJRS-Net against the five methods that its paper compares with, on one budget.
# To cross-validate two of them: --set folds=3 --set variants=[mdjrs,cyclemorph]
base:
  train.minutes: 4
  evaluation: {stop_after: network, labels: [1, 2]}
full_size: sizes/paper
datasets:
  t1_t2: {data.pairs: abdomen_t1_t2/pairs.csv}
  ct_mr: {data.pairs: abdomen_ct_mr/pairs.csv}
reference: mdjrs
variants:
  mdjrs: {}
  mdjrs_published: {config: paper_small}
  slir: {method: slir}
  umdir: {method: umdir}
  nemar: {method: nemar}
  adsn: {method: adsn}
  cyclemorph: {method: cyclemorph}
