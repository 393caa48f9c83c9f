// The copies of trials that share a launch. Each trial has a record in the inbox and one in the outbox, and `blockIdx.y`
// says which. A record of the inbox starts with one address for each of the trial's commands.

const unsigned* own_record(In inbox, int record_len) { return (const unsigned*)inbox + blockIdx.y * record_len; }

unsigned* address_for(const unsigned* record, int command) { return ((unsigned* const*)record)[command]; }

void deliver_upload(In inbox, int record_len, int command, int first, int count) {
    const unsigned* record = own_record(inbox, record_len);
    unsigned* to = address_for(record, command);
    each(count, [&](int index) { to[index] = record[first + index]; });
}

void collect_download(In inbox, int record_len, int command, Out outbox, int outbox_len, int first, int count) {
    const unsigned* from = address_for(own_record(inbox, record_len), command);
    unsigned* to = (unsigned*)outbox + blockIdx.y * outbox_len + first;
    each(count, [&](int index) { to[index] = from[index]; });
}
