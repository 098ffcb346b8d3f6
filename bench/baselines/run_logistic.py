"""scikit-learn's logistic regression, with the penalty that cross-validation picks."""

import json
import sys
import time
from pathlib import Path

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold


def main(job: dict) -> None:
    start, strengths = time.perf_counter(), {"C": [3, 10, 30, 100, 300, 1000]}
    model = GridSearchCV(LogisticRegression(max_iter=2000), strengths, cv=KFold(5))
    model.fit(job["known"], job["labels"])
    seconds = time.perf_counter() - start
    print(json.dumps({"labels": model.predict(job["asked"]).tolist(), "seconds": seconds}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
