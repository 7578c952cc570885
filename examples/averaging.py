"""No model of the rents wins clearly, so average all those near the best."""

from pathlib import Path

import bestsubset as bs

here = Path(__file__).parent
flats = bs.read_table(here / "flats.csv")

result = bs.select(flats, "rent", criterion="aicc", within=4)
print(f"The best model is {result.status}, but has only {result.best.weight:.0%} of the weight.")
print(f"{len(result.top)} models are within 4 of it. Proved complete: {result.complete}.\n")

average = result.average()
print(average)

print("\nRents of the first three flats")
print("  by the best model:", result.predict(flats)[:3].round(1))
print("  averaged:         ", average.predict(flats)[:3].round(1))
