"""Further tasks, on sets that no choice may look at. They were defined before any was run.

The README beside this file says where each folder under DATA comes from.
"""

import csv

from pools import by_folder, folders, shuffled, under, unlabelled, usual_pool


def castings(data):
    """The frames of 512 px, as the smaller ones beside them are augmented."""
    root = data / "Sand-Casting-Defect-Detection-/Casting product dataset"
    root = root / "casting_512x512/casting_512x512"
    sound, faulty = (under(root, [x], "*.jpeg") for x in ("ok_front", "def_front"))
    return usual_pool(unlabelled, sound, faulty)


def solder_joints(data):
    """Three kinds of flaw against a fourth. Sound joints are left out, as their crops are tiny.

    Holding out `short` would leave too few images, and `shifted_component` has larger crops.
    """
    root = data / "solder-joint-dataset"
    normal = under(root, ["excessive_solder", "shifted_component", "short"], "*.png")
    return usual_pool(by_folder, normal, under(root, ["insufficient_solder"], "*.png"), tested=100)


def coffee_beans(data):
    """Single green beans. The frames that the set's authors enhanced are left out."""
    root = data / "smallopticalsorter/classifier-trainingdata"
    good, bad = (under(root, [x], "Set*.[0-9][0-9].[0-9][0-9].jpg") for x in ("good", "bad"))
    return usual_pool(unlabelled, good, bad)


def rice(data):
    """The first variety against the other four."""
    root = data / "SC5002_Assignment_3/Rice_Image_Dataset"
    kinds = folders(root)
    return usual_pool(unlabelled, under(root, kinds[:1]), under(root, kinds[1:]))


def blood_cells(data):
    """Healthy cells only of smears that have infected ones too, so that the stain tells nothing."""
    root = data / "Malaria-Cell-Detector/dataset"
    rows = list(csv.DictReader((root / "malaria_detection.csv").read_text().splitlines()))
    healthy, infected = (
        [root / "cell_images" / x["filename"] for x in rows if x["label"] == label]
        for label in ("healthy", "malaria")
    )
    smears = {path.name.partition("_")[0] for path in infected}
    healthy = [path for path in healthy if path.name.partition("_")[0] in smears]
    return usual_pool(unlabelled, healthy, infected)


def retinas(data):
    """Only files named by patient and eye, as the others come from elsewhere. One eye a patient."""
    root = data / "Eye-Disease-Detection-Using-MobileNet-Data-science/dataset"
    healthy, ill = (
        {path.name.partition("_")[0]: path for path in shuffled(under(root, x, "*t.jpg"), 2026)}
        for x in (["normal"], ["cataract", "glaucoma"])
    )
    return usual_pool(unlabelled, healthy.values(), [ill[x] for x in ill.keys() - healthy.keys()])


def road_signs(data):
    """Of the ten largest classes, the first eight against the last two. One frame of each sign."""
    root, last = data / "Traffic-Sign-Classification/Train", "*_00029.png"
    kinds = sorted(sorted(folders(root), key=lambda x: -len(under(root, [x], last)))[:10], key=int)
    return usual_pool(by_folder, under(root, kinds[:-2], last), under(root, kinds[-2:], last))


def aerial(data):
    root = data / "ImageMatch-app/backend/static/dataset"
    kinds = folders(root)
    return usual_pool(by_folder, under(root, kinds[:-2]), under(root, kinds[-2:]))


def hands(data):
    """The signs for 0 to 7, against those for 8 and 9."""
    root = data / "Sign-Language-Digits-Dataset/Dataset"
    return usual_pool(by_folder, under(root, "01234567", "*.JPG"), under(root, "89", "*.JPG"))


def monkeys(data):
    """Eight species against the last two. The few files of 4 MiB or more are left out."""
    root = data / "TFMonkeyClassification/training"
    kinds = folders(root)
    normal, new = (
        [path for path in under(root, x) if path.stat().st_size < 4 * 2**20]
        for x in (kinds[:-2], kinds[-2:])
    )
    return usual_pool(by_folder, normal, new)


TASKS = (
    castings,
    solder_joints,
    coffee_beans,
    rice,
    blood_cells,
    retinas,
    road_signs,
    aerial,
    hands,
    monkeys,
)
