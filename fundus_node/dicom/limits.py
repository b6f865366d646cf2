"""How much input is accepted. Each limit lies well above what a fundus camera sends."""

MIB = 1 << 20

OBJECT_BYTES = 512 * MIB  # of one file or C-STORE, also after inflating
FRAME_PIXELS = 100_000_000
OBJECT_PIXELS = 1_000_000_000  # over all frames
FRAMES = 128
SEQUENCE_DEPTH = 32
HEADER_READS = 1_000_000  # parsing takes up to three for each element
SEQUENCE_BYTES = MIB  # of a sequence that we have to open
JPEG_SCANS = 100
PDU_BYTES = MIB
ANALYSIS_SECONDS = 120
