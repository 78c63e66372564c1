"""Files as cameras, scanners and archivers write them."""

import io
import tarfile
import zipfile

import imagecodecs
import numpy as np
import pydicom
import tifffile
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

as_png = imagecodecs.png_encode
PATIENT = "Secret^Name"


def as_tiff(values, planar=False, **options):
    if values.ndim == 3 and values.shape[-1] <= 4:
        options.setdefault("photometric", "rgb")
        options["planarconfig"] = "separate" if planar else "contig"
    tifffile.imwrite(
        file := io.BytesIO(), np.moveaxis(values, -1, 0) if planar else values, **options
    )
    return file.getvalue()


def as_dicom(values, space="MONOCHROME2", bits=None, syntax=None, **tags):
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID, file.PatientName = SecondaryCaptureImageStorage, PATIENT
    file.set_pixel_data(values, space, bits or 8 * values.itemsize, generate_instance_uid=False)
    file.SOPInstanceUID = "1.2.3"
    if syntax:
        file.compress(syntax, generate_instance_uid=False)
    file.update(tags)
    file.save_as(data := io.BytesIO(), enforce_file_format=True)
    return data.getvalue()


def archived(files, suffix):
    data = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=data, mode=f"w:{suffix[5:]}") as archive:
            for name, content in files.items():
                (member := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return data.getvalue()
