/* A fake of ViALUX's ALP library: one DMD, which rejects calls made in the wrong state. */

#ifndef COLUMNS
#define COLUMNS 64
#endif
enum { ROWS = 48, CAPACITY = 40, TABLE_LENGTH = 64 };
enum { OK = 0, NOT_IDLE = 1002, IN_USE = 1004, INVALID = 1005, SEQUENCE_IN_USE = 1008 };

unsigned char bank[CAPACITY][ROWS][COLUMNS];
long shown = -1, uploads, played[65536], pulses, starts, looping, failure, allocated;
static long running, uninterrupted, dark_phase = 1, packed, uses_table, entry_count;
static unsigned table[TABLE_LENGTH];

long AlpDevAlloc(long number, int flags, unsigned long *id) {
    if (allocated) return IN_USE;
    allocated = *id = 1;
    return OK;
}
long AlpDevInquire(unsigned long id, int selector, long *value) {
    *value = selector == 2057 ? ROWS : selector == 2058 ? COLUMNS : selector == 2003 ? CAPACITY : 0;
    return OK;
}
long AlpProjInquire(unsigned long id, int selector, long *value) {
    if (selector != 2324) return INVALID;
    *value = 2 * TABLE_LENGTH; /* in 9-bit entries */
    return OK;
}
long AlpDevHalt(unsigned long id) { running = looping = 0; return failure; }
long AlpDevFree(unsigned long id) {
    if (running) return NOT_IDLE;
    allocated = 0;
    return OK;
}
long AlpSeqAlloc(unsigned long id, long bits, long frames, long *sequence) {
    *sequence = 1;
    return bits == 1 && frames <= CAPACITY ? OK : INVALID;
}
long AlpSeqControl(unsigned long id, long sequence, int selector, long value) {
    if (selector == 2104) uninterrupted = value == 2106;
    else if (selector == 2110) packed = value == 2;
    else if (selector == 2118) uses_table = value == 2;
    else if (selector == 2120 && value >= 2 && value <= 2 * TABLE_LENGTH) entry_count = value / 2;
    else return INVALID;
    return OK;
}
long AlpProjControlEx(unsigned long id, int selector, const int *fields) { /* offset, size, frame numbers */
    if (selector != 2326 || running || fields[1] < 1 || fields[0] + fields[1] > TABLE_LENGTH) return INVALID;
    for (int i = 0; i < fields[1]; i++) table[fields[0] + i] = fields[2 + i];
    return OK;
}
long AlpSeqTiming(unsigned long id, long sequence, long illumination, long picture, long delay, long pulse, long trigger) {
    dark_phase = !uninterrupted;
    return picture >= 44 && pulse < picture ? OK : INVALID;
}
long AlpSeqPut(unsigned long id, long sequence, long offset, long count, const unsigned char *bytes) {
    if (running) return SEQUENCE_IN_USE;
    if (count < 1 || offset + count > CAPACITY) return INVALID;
    long stride = COLUMNS == 1920 ? 256 : COLUMNS / 8;
    for (long row = 0; row < count * ROWS; row++)
        for (long column = 0; column < COLUMNS; column++) /* unpacked, a mirror is its byte's top bit */
            bank[offset + row / ROWS][row % ROWS][column] =
                packed ? bytes[row * stride + column / 8] >> (7 - column % 8) & 1 : bytes[row * COLUMNS + column] >> 7;
    uploads += count;
    return OK;
}
long AlpProjStartCont(unsigned long id, long sequence) {
    running = looping = 1, shown = uses_table && entry_count == 1 && !dark_phase ? (long)table[0] : -1;
    return OK;
}
long AlpProjStart(unsigned long id, long sequence) {
    if (!uses_table) return INVALID;
    running = 1, starts++;
    for (long entry = 0; entry < entry_count; entry++) played[pulses] = table[entry], pulses++;
    return OK;
}
