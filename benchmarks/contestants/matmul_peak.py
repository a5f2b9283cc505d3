import numpy as np
from turns import take_turns

matrix = np.ones((3072, 3072), "float32")
take_turns(lambda _: 2 * len(matrix @ matrix) ** 3)
