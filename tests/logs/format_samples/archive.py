from nbtasks.logs.formats import archive
from nbtasks.logs.reading.decode import decode_events
from tests.logs.format_samples import Sample
from tests.support.logs_builder import orchard


def write(path):
    archive.write_rows(str(path), decode_events(orchard().records).parts())


SAMPLE = Sample(write=write)
