"""These functions write small DICOM, NIfTI and Parquet files, as their fields' libraries do."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image

from tests.helpers import CLASSES

nibabel = pytest.importorskip("nibabel")
pydicom = pytest.importorskip("pydicom")
arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

_SERIES = itertools.count()


def raw(images):
    return images.raw(np.arange(len(images)))


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def dicom(pixels, colours="MONOCHROME2", bits=None, **elements):
    """Return a CT image or, without `pixels`, a report. By default it is a series of its own."""
    kind = pydicom.uid.BasicTextSRStorage if pixels is None else pydicom.uid.CTImageStorage
    dataset = item(SOPClassUID=kind, SOPInstanceUID="1.2.3", Modality="CT")
    dataset.SeriesInstanceUID = f"1.2.4.{next(_SERIES)}"
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(pixels, colours, bits or 8 * pixels.itemsize)
    dataset.update(elements)
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_nifti(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)
    return path


def as_voxels(slices):
    """Return the array, in NIfTI's order right, forward and up, whose axial slices these are."""
    return np.asarray(slices)[:, ::-1, ::-1].T


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_parquet(path, images, labels, names=CLASSES, rows_per_group=4, **columns):
    """Write a shard with the schema and the metadata of Hugging Face's `datasets`."""
    cells = [{"bytes": png(image), "path": f"{n}.png"} for n, image in enumerate(images)]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = arrow.table({"image": cells, "label": labels, **columns})
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table.replace_schema_metadata(notes), path, rows_per_group)
    return path
