import highspy
import numpy as np

from bestsubset.linalg.linear_program import load_program, solve_program


def test_the_users_own_solves_keep_their_choice_of_threads():
    one = np.ones(1)
    try:
        for threads in (2, 3):
            ours, theirs = (load_program(one, (-one, one), [[1.0]], (-one, one)) for _ in range(2))
            assert solve_program(ours)
            theirs.setOptionValue("threads", threads)
            assert theirs.run() == highspy.HighsStatus.kOk
    finally:
        highspy.Highs.resetGlobalScheduler(True)
