"""The detection benchmark's tasks: which files of which public sets are normal, and which not.

The README beside this file says where each folder under DATA comes from.
"""

import csv
import json
import re
from collections import Counter

import put_aside
from pools import (
    KNOWN,
    Pool,
    by_folder,
    distinct,
    folders,
    shuffled,
    some,
    under,
    unlabelled,
    usual_pool,
)


def cifar(data):
    root = data / "cifar10"
    test, outliers = (
        some(root.glob("test/*/*"), 500),
        some(root.glob("ood/cifar100/*"), 400 + KNOWN),
    )
    scenes = some(root.glob("ood/scenes/*"), 100)
    return Pool(by_folder(some(root.glob("train/*/*"), 2000)), len(test), outliers, scenes, test)


def fruit(data):
    root = data / "fruit"
    test = sorted(root.glob("test/*/*"))
    vegetables, packages = (sorted(root.glob(f"ood/{x}/*")) for x in ("vegetables", "packages"))
    train = by_folder(sorted(root.glob("train/*/*")))
    return Pool(train, len(test) - 400, vegetables, packages, test, calibrating=400)


def flowers(data):
    root = data / "Final_RICEproject_ImageRecognition_flowers/flower_photos"
    normal = some(under(root, ["daisy", "dandelion", "roses", "sunflowers"]), 1200)
    return Pool(by_folder(normal), 300, some(under(root, ["tulips"]), 250 + KNOWN))


def solar_cells(data):
    root = data / "elpv-dataset/src/elpv_dataset/data"
    rows = [line.split() for line in (root / "labels.csv").read_text().splitlines()]
    sound, faulty = ([root / x[0] for x in rows if float(x[1]) == chance] for chance in (0, 1))
    return Pool(unlabelled(some(sound, 800)), 200, some(faulty, 200 + KNOWN))


def tiles(data):
    files = set((data / "Magnetic-tile-defect-datasets.").glob("MT_*/Imgs/*.jpg"))
    free = {path for path in files if path.parts[-3] == "MT_Free"}
    return Pool(unlabelled(some(free, 800)), 200, some(files - free, 200 + KNOWN))


def steel(data):
    """Four kinds of flaw in rolled steel are the classes, and a fifth is new."""
    root = data / "NEU-DET-Steel-Surface-Defect-Detection/IMAGES"
    kinds = ["crazing", "patches", "rolled-in_scale", "scratches"]
    normal = some([path for kind in kinds for path in root.glob(f"{kind}_*")], 700)
    return Pool(
        {path: path.stem.rpartition("_")[0] for path in normal},
        200,
        some(root.glob("inclusion_*"), 150 + KNOWN),
        some(root.glob("pitted_surface_*"), 100),
    )


def commutators(data):
    """Frames of 500 by about 1,250 px. A crack is marked by a label file that is not empty."""
    root = data / "KolektorSDD_Yolov8_Datasets/Datasets"
    frames = set(root.glob("images/*/*.jpg"))
    marks = {x: root / "labels" / x.parent.name / f"{x.stem}.txt" for x in frames}
    cracked = {x for x in frames if marks[x].stat().st_size}
    return Pool(unlabelled(sorted(frames - cracked)), 100, sorted(cracked))


def circuits(data):
    """Each board has a sound template and a copy with flaws. No board gives both."""
    boards = shuffled((data / "DeepPCB/PCBData").glob("*/*/*_test.jpg"), 2026)
    sound = [path.with_name(path.name.replace("_test", "_temp")) for path in boards[:600]]
    return Pool(unlabelled(sound), 200, boards[600 : 750 + KNOWN])


def waste(data):
    root = data / "Trash-Classification-/dataset-resized"
    normal = some(under(root, ["cardboard", "paper", "plastic"]), 800)
    metal, glass = (under(root, [kind]) for kind in ("metal", "glass"))
    return Pool(by_folder(normal), 200, some(metal, 150 + KNOWN), some(glass, 100))


def brain_scans(data):
    """The set repeats many files. Each counts once, so that no test image is a given one."""
    root = data / "BRAIN_TUMOR_APP/Training"
    healthy = {path.read_bytes(): path for path in sorted(under(root, ["notumor"]))}.values()
    meningioma, glioma = (under(root, [kind]) for kind in ("meningioma", "glioma"))
    return Pool(unlabelled(some(healthy, 700)), 200, some(meningioma, 170), some(glioma, 100))


def objects(data):
    """Of the classes with 80 images or more, the first ten against the last two."""
    root = data / "Homework2-Caltech101/101_ObjectCategories"
    kinds = [x for x in folders(root) if x not in ("BACKGROUND_Google", "Faces_easy")]
    kinds = [x for x in kinds if len(under(root, [x])) >= 80]
    normal = [path for x in kinds[:10] for path in distinct(under(root, [x]), 55)]
    outliers = [path for x in kinds[-2:] for path in distinct(under(root, [x]), 70)]
    return usual_pool(by_folder, normal, outliers)


def places(data):
    """The last class, Suburb, is left out, as its frame size would give it away."""
    root = data / "spatial-pyramid-matching-scene-recognition/data"
    kinds = [x for x in folders(root / "train") if x < "Street"]
    return usual_pool(by_folder, under(root / "train", kinds), root.glob("*/Street/*.jpg"))


def seedlings(data):
    root = data / "plant_seedings/train"
    kinds = folders(root)
    return usual_pool(by_folder, under(root, kinds[:-2], "*.png"), under(root, kinds[-2:], "*.png"))


def coffee(data):
    """The leaves by their main stress: 0 is none, then miner, rust, phoma and cercospora."""
    root = data / "lara2018/classification/dataset"
    rows = csv.DictReader((root / "dataset.csv").read_text().splitlines())
    return {root / "leaf" / f"{x['id']}.jpg": x["predominant_stress"] for x in rows}


def coffee_leaves(data):
    stress = coffee(data)
    healthy = [path for path in stress if stress[path] == "0"]
    return usual_pool(unlabelled, healthy, stress.keys() - healthy, tested=90)


def coffee_diseases(data):
    stress = coffee(data)
    new = [path for path in stress if stress[path] == "4"]
    return usual_pool(lambda paths: {x: stress[x] for x in paths}, stress.keys() - new, new)


def potato_leaves(data):
    """This copy's healthy leaves are augmented, and so are left out."""
    root = data / "Potato-leaf-dataset/archive (1)/Potato"
    early, late = (root.glob(f"*/Potato___{x}_blight/*.JPG") for x in ("Early", "Late"))
    return usual_pool(unlabelled, early, late)


def sketches(data):
    """Only files named after an ImageNet photo, as the others come from another source."""
    root = data / "Homework3-PACS/PACS/sketch"
    normal = under(root, ["dog", "elephant", "giraffe", "guitar"], "n*.png")
    return usual_pool(by_folder, normal, under(root, ["horse"], "n*.png"))


def characters(data):
    """The largest alphabet against the last. Unzip python/images_background_small1.zip in place."""
    root = data / "omniglot/python/images_background_small1"
    return usual_pool(unlabelled, root.glob("Korean/*/*.png"), root.glob("Latin/*/*.png"))


def documents(data):
    """Letters, emails, advertisements and scientific papers, against news articles."""
    root = data / "document-image-classifier/data/images"
    return usual_pool(by_folder, under(root, "0246", "*.TIF"), under(root, "9", "*.TIF"))


def receipts(data):
    """Shops with ten receipts or more, against the rest. Spellings vary after the first letters."""
    root = data / "ICDAR-2019-SROIE/data"
    shop = {}
    for path in root.glob("img/*.jpg"):
        name = json.loads((root / "key" / f"{path.stem}.json").read_text())["company"]
        shop[path] = re.sub(r"RESTORAN|KEDAI|SYARIKAT|PERNIAGAAN|\W", "", name)[:5]
    counts = Counter(shop.values())
    usual = [path for path in shop if counts[shop[path]] >= 10]
    return usual_pool(
        lambda paths: {x: shop[x] for x in paths}, usual, shop.keys() - usual, tested=100
    )


def ultrasound(data):
    root = data / "BMI702_project/Dataset_BUSI_with_GT"
    normal = under(root, ["benign", "normal"], "*).png")
    return usual_pool(by_folder, normal, under(root, ["malignant"], "*).png"))


def chest_xrays(data):
    """A file's name starts with its patient, and each patient counts once."""
    root = data / "COVID-19/X-Ray Image DataSet"
    clear, ill = (
        {path.name[:8]: path for path in shuffled(under(root, [x], "*.png"), 2026)}
        for x in ("No_findings", "Pneumonia")
    )
    return usual_pool(unlabelled, clear.values(), [ill[x] for x in ill.keys() - clear.keys()], 100)


def land(data):
    root = data / "Baris_Cem_Bostancioglu_EuroSAT_RGB/data/raw/eurosat/2750"
    kinds = folders(root)
    return usual_pool(by_folder, under(root, kinds[:-2]), under(root, kinds[-2:]))


def crops(data):
    root = data / "Baris_Cem_Bostancioglu_EuroSAT_RGB/data/raw/eurosat/2750"
    return usual_pool(unlabelled, under(root, ["AnnualCrop"]), under(root, ["PermanentCrop"]))


def plankton(data):
    """Of the ten largest classes, the first eight against the last two."""
    root = data / "Alexnet_Matlab/train"
    kinds = sorted(sorted(folders(root), key=lambda x: -len(under(root, [x])))[:10])
    return usual_pool(by_folder, under(root, kinds[:-2]), under(root, kinds[-2:]))


def ball_screws(data):
    """One type of screw in one crop. Pitting is marked by a label file."""
    root = data / "BSData"
    frames = set(root.glob("data/01_*_crop_2.jpg"))
    pitted = {x for x in frames if (root / "label" / f"{x.stem}.json").exists()}
    return usual_pool(unlabelled, frames - pitted, pitted)


def bricks(data):
    root = data / "CrackCV/dataset"
    return usual_pool(unlabelled, under(root, ["Negative"]), under(root, ["Positive"]), tested=100)


def letters(data):
    """The first class of `documents` against the second, which is emails."""
    root = data / "document-image-classifier/data/images"
    return usual_pool(unlabelled, under(root, "0", "*.TIF"), under(root, "2", "*.TIF"))


def _named(*tasks):
    return {task.__name__.replace("_", "-"): task for task in tasks}


FIRST_TEN = _named(
    cifar, fruit, flowers, waste, steel, solar_cells, tiles, commutators, circuits, brain_scans
)
DEVELOPMENT = (
    FIRST_TEN
    | _named(places, seedlings, sketches, documents, letters, chest_xrays, ball_screws, objects)
    | _named(coffee_diseases, receipts, ultrasound, land, plankton, coffee_leaves, potato_leaves)
    | _named(characters, crops, bricks)
)
PUT_ASIDE = _named(*put_aside.TASKS)  # no choice may look at them
TASKS = DEVELOPMENT | PUT_ASIDE
SAME_SET = {"letters": "documents", "coffee-leaves": "coffee-diseases", "crops": "land"}
