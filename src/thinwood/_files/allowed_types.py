"""What a skops file may hold, besides what skops itself trusts.

That is plain data, arrays, NumPy's and SciPy's ufuncs, and scikit-learn's public estimators. A file
can call anything named here with arguments of its own, so add nothing that runs code, writes a
file or reaches the network.
"""

from thinwood._models.registry import LIBRARIES

_BY_MODULE = {
    "builtins": "range frozenset object",
    "collections": "OrderedDict defaultdict",
    "functools": "partial",  # the function inside is checked too
    "numpy": "dtype number floating integer clip nan_to_num",
    "scipy.interpolate._bsplines": "BSpline",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    # Trees and boosters, besides those that each library lists. Their indexes are checked.
    "sklearn.tree._tree": "Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogitLink LogLink MultinomialLogit",
    "sklearn._loss.loss": """AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss
        HalfMultinomialLoss HalfPoissonLoss HalfSquaredError HalfTweedieLoss
        HalfTweedieLossIdentity HuberLoss PinballLoss""",
    # Other members.
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.metrics._dist_metrics": """ChebyshevDistance64 EuclideanDistance64
        ManhattanDistance64 MinkowskiDistance64""",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils._bunch": "Bunch",
    # Steps of a pipeline.
    "sklearn.compose._column_transformer": "make_column_selector _RemainderColsList",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.impute._iterative": "IterativeImputer _ImputerTriplet",
    "sklearn.utils.validation": "check_array",
    # Searches.
    "sklearn.model_selection._search_successive_halving": """HalvingGridSearchCV
        HalvingRandomSearchCV""",
    "sklearn.model_selection._split": """GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut
        LeaveOneOut PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit
        StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit""",
    "sklearn.metrics._scorer": "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.metrics._classification": """accuracy_score balanced_accuracy_score brier_score_loss
        cohen_kappa_score f1_score fbeta_score jaccard_score log_loss matthews_corrcoef
        precision_score recall_score""",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score top_k_accuracy_score",
    "sklearn.metrics._regression": """explained_variance_score max_error mean_absolute_error
        mean_absolute_percentage_error mean_gamma_deviance mean_poisson_deviance
        mean_squared_error mean_squared_log_error median_absolute_error r2_score
        root_mean_squared_error root_mean_squared_log_error""",
    # imbalanced-learn.
    "imblearn.ensemble._forest": "BalancedRandomForestClassifier",
    "imblearn.pipeline": "Pipeline",
    "imblearn.over_sampling._adasyn": "ADASYN",
    "imblearn.over_sampling._random_over_sampler": "RandomOverSampler",
    "imblearn.over_sampling._smote.base": "SMOTE SMOTEN SMOTENC",
    "imblearn.over_sampling._smote.filter": "BorderlineSMOTE",
    "imblearn.under_sampling._prototype_selection._random_under_sampler": "RandomUnderSampler",
    # Our own.
    "thinwood": "PrunedClassifier PrunedRegressor",
    "thinwood.learners": "LevenbergMarquardtMLP",
    "thinwood.learners._c45.classifier": "C45Classifier",
    "thinwood.learners._c45.tree": "Tree",
    "thinwood.methods": """EPIC W1P W2P Auto Backfitting BoostingOrder Clustering Linear
        Complementariness ConcurrencyThinning Greedy Kappa MarginDistance MarginDistribution
        OrientationOrdering QuadraticSwapSearch ReduceError SquaredError
        UncertaintyWeightedAccuracy Unpruned WalshSwapSearch""",
}

ALLOWED = frozenset(
    f"{module}.{name}"
    for by_module in (_BY_MODULE, *(library.skops_types for library in LIBRARIES.values()))
    for module, names in by_module.items()
    for name in names.split()
)
