"""The stand-in network that crashes on the hits of `kit.guilty_hits`. It runs inside SPINE."""

import ctypes
import os
import random

import numpy as np

from kit.guilty_hits import COUNT_VARIABLE, FLAKY, PAIR
from spineboard_demo import bugs
from spineboard_demo.network import Network


def join_pair(charges):
    if np.isin(PAIR, charges).all() and bugs.lives("2"):
        ctypes.memset(0, 0, 1)


def roll_dice(charges):
    if FLAKY in charges and bugs.lives("3"):
        with open(os.environ[COUNT_VARIABLE], "ab") as visits:
            number = visits.tell()
            visits.write(b".")
        if random.Random(number).random() < float(os.environ.get("CHANCE", 1)):
            ctypes.memset(0, 0, 1)


class GuiltyNetwork(Network):
    def forward(self, state):
        data = state.get("data").to_numpy()
        for position in range(data.batch_size):
            join_pair(data[position][:, 4])
            roll_dice(data[position][:, 4])
        return super().forward(state)
