"""Boosted beside bagged trees, on the windows that the daemon trains on."""

from time import process_time

from benchmarks.quality.bootstrap import Bootstrap, interval
from benchmarks.quality.learners import scored
from benchmarks.quality.streams import Stream
from streamfraud import HellingerBaggingClassifier, HellingerBoostingClassifier
from streamfraud.features.layout import Layout
from streamfraud.scoring.encoding import Encoding


def compare(stream: Stream) -> list[object]:
    """Each champion's window trains both, and its rows test them. AP is averaged by frauds."""
    periods = [period for period in stream.periods() if stream.name == "ulb" or period[0].heats]
    sums, seconds, frauds = [0.0, 0.0], [0.0, 0.0], 0.0
    for card, start, stop in periods:
        window, rows = stream.window(card), stream.rows(start, stop)
        if not rows.fraud.any():
            continue
        encoding, bootstrap = (
            Encoding.fit(window.rows, window.time, Layout(stream.settings()), window.new),
            Bootstrap(start, stop, 20),
        )
        frauds += (weight := bootstrap.total(scored(rows, 0), rows.fraud)[:, 0])
        for at, kind in enumerate([HellingerBaggingClassifier, HellingerBoostingClassifier]):
            began = process_time()
            model = kind(max_features="sqrt", random_state=0).fit(
                encoding.matrix(window.rows), window.fraud
            )
            seconds[at] += process_time() - began
            scores = model.predict_proba(encoding.matrix(rows.rows))[:, 1]
            sums[at] += weight * bootstrap.average_precision(scored(rows, scores))
    bagged, boosted = (total / frauds for total in sums)
    cost = f"{seconds[1] / seconds[0]:.1f}"
    return [stream.name, int(frauds[0]), bagged[0], boosted[0], interval(boosted - bagged), cost]
