"""CatBoost at its defaults, as the peer of `benchmarks.tables`.

python -m benchmarks.trees TRAIN TEST TARGET regression|classification

It prints its error on the test file and the seconds that it took, as JSON.
"""

import json
import sys
import time

import catboost
import numpy as np
import pandas as pd


def main(train_file: str, test_file: str, target: str, task: str) -> None:
    train, test = pd.read_csv(train_file), pd.read_csv(test_file)
    y_train, y_test = train.pop(target), test.pop(target).to_numpy()
    categories = list(train.select_dtypes(exclude="number"))
    options = {"cat_features": categories, "verbose": False, "allow_writing_files": False}
    started = time.perf_counter()
    if task == "regression":
        model = catboost.CatBoostRegressor(**options).fit(train, y_train)
        error = np.sqrt(np.mean(np.square(model.predict(test) - y_test)))
    else:
        model = catboost.CatBoostClassifier(**options).fit(train, y_train)
        error = -np.log(model.predict_proba(test)[y_test[:, None] == model.classes_]).mean()
    print(json.dumps([error, time.perf_counter() - started]))


if __name__ == "__main__":
    main(*sys.argv[1:])
