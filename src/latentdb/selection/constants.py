"""The numbers that steer a search, each with its reason."""

FOLDS = 10
"""A tenth is held out: enough to choose by, and a fit without it is much like one with it."""
ENOUGH_HELD_OUT, MOST_HELD_OUT = 200, 30_000
"""Small data pools folds until it has the first number of cases. More than the second would
change no choice, so large data holds out a thinner fold."""
MOST_FOLDS = 100
"""A thinner fold would have next to no facts at the top of a ranking, to calibrate it by."""
WORTH_A_REFIT = 0.02
"""A large graph that holds out less would gain nothing from a refit but an unchecked top."""

BASE_SECONDS, ROWS_A_SECOND, FACTS_A_SECOND, MOST_SECONDS = 20, 500, 1500, 1200
"""The time limit where the user sets none. It leaves a softmax its passes at a useful rank."""
TUNING_SHARES = {True: 0.62, False: 0.5}
"""Of the time, by whether there is a search. A refit repeats only the winners, so it needs less."""
OUTLIER_SHARE = 0.2
"""The most of it that may go into finding gross outliers first, which mostly takes far less."""
VALIDATED_SHARES = {True: 0.85, False: 0.95}
"""The same with the user's own validation cells, where no refit follows."""
LAST_SCAN_SHARES = (2e12, 6e12), (0.015, 0.009)
"""Of so many operations that the time allows, the shares for calibrating the top of a ranking."""
LAST_SCAN_WORK, SCANS = 5e11, 18
"""The most that help. Calibration takes the last number of times as long as `SPEED` implies."""
LEAST_LAST_SCAN = 2.4e10
"""With fewer operations, the top of a vast graph is not found."""
MOST_FOR_SCANS = 0.25
"""The most of the time that is kept for it."""
RERANKING_SHARE = 0.15
"""The most of the time that the trees of a large graph take."""

SPEED = 1e11
"""Operations a second on one core. It is not measured, so that one limit gives one plan."""
SMALL = 5_000_000
"""Up to this many cells, a fit can score them all in every step."""
EPOCHS, NEGATIVES, FEW_NEGATIVES = 13, 512, 128
"""A softmax gets the highest rank that leaves time for so many passes with so many negatives. If
that rank is low, it draws the last number."""
LOWEST_RANK = 16
"""A softmax's rank is a multiple of it, which fills the processor's vectors."""
LEAST_FOR_RULES = 5e11
"""With fewer operations, the stages that score `patterns` would leave no time for anything else."""
FEW_COUNTS = 200_000
"""Up to this many known cells, a likelihood that must visit each of them is worth its time."""
FILTERED_FACTS, FILTER_RANK = 20_000, 256
"""With fewer facts, a graph filter would lengthen a quick fit. A higher rank gains little."""
FILTER_WORK = 1.2e6
"""The operations that it needs for each fact, however soon it is told to stop."""
FILTER_FLOATS = 60_000_000
"""The most numbers in its vectors, and about the most in its links. A fit holds a few copies."""
MOST_CONVERGED = 100_000
"""Coupled tables peak at different steps, so a fit of them is best left to converge. With more
rows that would leave no time for a search, and it stops early."""
TOLERANCE = 0.003
"""A trial stops at this gain, since held-out cells stop gaining long before the loss does."""

PENALTY_STEP = 3.0
"""The held-out loss is nearly flat within this factor of the best penalty."""
WORTHWHILE, SLIGHT = 0.998, 3e-4
"""A move must bring the loss below the first share of the best, or it would follow noise. A part
of a step is cheaper to trust, and is tried if it promises to gain the second share."""
FEW_HOLDOUTS = 5
"""With more, each trial is so many fits that fewer moves are made."""
PILOT_RANK, PILOT_PASSES, PILOT_SHARE = 32, 2, 0.2
PILOT_PENALTIES = (0.02, 0.05, 0.1, 0.006)
"""Where one fit takes most of the time, short fits of a low rank compare these, the usual first."""
SETTLING_SHARE = 0.25
"""Such a fit ends with shorter steps, which take out their noise, for this share of its time."""

KEPT, MOST_BLENDED = 6, 4
"""So many of the best trials are kept for a blend, which takes so many. Each costs a refit."""
BLEND_STEPS, BLEND_GAIN = (0.5, 0.3, 0.15, 0.05, 0.01), 0.997
"""The shares that a further member may take of a blend, and the loss that pays for its refit."""
AS_GOOD = 1.003
"""The smallest model whose loss is within this factor of the best is preferred to it."""
FEWEST_STACKED = 20
"""The held-out facts without which a second stage would learn mostly noise."""
WELL_STACKED = 2000
"""From so many facts on, the second stage of a small, dense graph leaves little to tuning."""
STACKING_SCANS, STACKING_WORK = 45, 1e5
"""A second stage takes as long as so many operations for each of a scan's, and for each cell that
it counts."""
MOST_FOR_STACKING, COUNTED = 0.3, (3e6, 1e8)
"""The most of the time that this counting may take. So many cells are counted under any limit,
since counts alone are a sound model; and no more than so many, which fill memory."""
LEAST_FOR_TRIALS = 0.1
"""Of the time."""

COLUMNS_MARGIN = 2
"""The time kept for columns, as a multiple of what they are guessed to need."""
LEAST_FOR_FACTORS = 0.25
"""The factor model's share of the time, where a database's columns could use all of it."""
ASSISTING_SHARE = 0.02
"""Where only some columns are asked for, factors get as much time as they do, or this share."""
UNWANTED_ITERATIONS = 5
"""For the frequencies of link tables, where `target` names none of them."""
MOST_ATTRIBUTES = 10
"""The columns of one kind of thing that inform the factor model, whose cost is their square."""
LEAST_FOR_COLUMNS = 0.3
"""The share of the time that columns plan for, as the factor model seldom uses all of its own."""
COLUMNS_SHARE = 0.93
"""Of the time that is left. A column that is under way takes a moment to stop."""
