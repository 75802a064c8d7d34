#include "io/pickle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

typedef enum {
    DO_REFUSE,
    DO_NOTHING,
    DO_MAKE,   /* a value of the instruction's argument, which holds what is taken from the stack */
    DO_EXTEND, /* adds what is taken to the value below it */
    DO_BUILD,
    DO_DROP,
    DO_DUPLICATE,
    DO_MARK,
    DO_REMEMBER,
    DO_RECALL,
    DO_GLOBAL,
    DO_STOP
} Action;

enum { TO_MARK = -1, LINE = -1 };

typedef struct {
    Action action;
    PickleKind kind;
    int takes;        /* from the stack: a count, or TO_MARK */
    int bytes;        /* of the argument: a count, or LINE */
    int length_bytes; /* of the length that precedes the argument */
    int constant;
} Opcode;

static const Opcode instructions[256] = {
    [0x80] = {DO_NOTHING, .bytes = 1}, /* the protocol */
    [0x95] = {DO_NOTHING, .bytes = 8}, /* a frame */
    ['.'] = {DO_STOP, .takes = 1},
    ['('] = {DO_MARK},
    ['0'] = {DO_DROP, .takes = 1},
    ['1'] = {DO_DROP, .takes = TO_MARK},
    ['2'] = {DO_DUPLICATE},
    ['q'] = {DO_REMEMBER, .bytes = 1},
    ['r'] = {DO_REMEMBER, .bytes = 4},
    [0x94] = {DO_REMEMBER},
    ['h'] = {DO_RECALL, .bytes = 1},
    ['j'] = {DO_RECALL, .bytes = 4},

    ['N'] = {DO_MAKE, PICKLE_OTHER},
    ['G'] = {DO_MAKE, PICKLE_OTHER, .bytes = 8},
    ['I'] = {DO_MAKE, PICKLE_OTHER, .bytes = LINE},
    ['L'] = {DO_MAKE, PICKLE_OTHER, .bytes = LINE},
    [0x88] = {DO_MAKE, PICKLE_INTEGER, .constant = 1},
    [0x89] = {DO_MAKE, PICKLE_INTEGER},
    ['K'] = {DO_MAKE, PICKLE_INTEGER, .bytes = 1},
    ['M'] = {DO_MAKE, PICKLE_INTEGER, .bytes = 2},
    ['J'] = {DO_MAKE, PICKLE_INTEGER, .bytes = 4},
    [0x8a] = {DO_MAKE, PICKLE_INTEGER, .length_bytes = 1},
    [0x8b] = {DO_MAKE, PICKLE_INTEGER, .length_bytes = 4},
    ['U'] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 1},
    ['C'] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 1},
    [0x8c] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 1},
    ['T'] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 4},
    ['B'] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 4},
    ['X'] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 4},
    [0x8d] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 8},
    [0x8e] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 8},
    [0x96] = {DO_MAKE, PICKLE_TEXT, .length_bytes = 8},

    [')'] = {DO_MAKE, PICKLE_SEQUENCE},
    [']'] = {DO_MAKE, PICKLE_SEQUENCE},
    [0x8f] = {DO_MAKE, PICKLE_SEQUENCE},
    [0x85] = {DO_MAKE, PICKLE_SEQUENCE, 1},
    [0x86] = {DO_MAKE, PICKLE_SEQUENCE, 2},
    [0x87] = {DO_MAKE, PICKLE_SEQUENCE, 3},
    ['t'] = {DO_MAKE, PICKLE_SEQUENCE, TO_MARK},
    ['l'] = {DO_MAKE, PICKLE_SEQUENCE, TO_MARK},
    [0x91] = {DO_MAKE, PICKLE_SEQUENCE, TO_MARK},
    ['}'] = {DO_MAKE, PICKLE_DICT},
    ['d'] = {DO_MAKE, PICKLE_DICT, TO_MARK},
    ['a'] = {DO_EXTEND, .takes = 1},
    ['s'] = {DO_EXTEND, .takes = 2},
    ['e'] = {DO_EXTEND, .takes = TO_MARK},
    ['u'] = {DO_EXTEND, .takes = TO_MARK},
    [0x90] = {DO_EXTEND, .takes = TO_MARK},

    ['c'] = {DO_GLOBAL, .bytes = LINE},
    [0x93] = {DO_MAKE, PICKLE_GLOBAL, 2},
    ['R'] = {DO_MAKE, PICKLE_OBJECT, 2},
    [0x81] = {DO_MAKE, PICKLE_OBJECT, 2},
    [0x92] = {DO_MAKE, PICKLE_OBJECT, 3},
    ['o'] = {DO_MAKE, PICKLE_OBJECT, TO_MARK},
    ['b'] = {DO_BUILD, .takes = 1},
    ['Q'] = {DO_MAKE, PICKLE_PERSISTENT, 1},
};

typedef CVY_ARRAY(int32_t) Indices;

typedef struct {
    const char *at, *end;
    Pickle *pickle;
    Indices stack, marks, memo;
    int64_t references; /* the pushes and marks so far, which bound the memory */
} Unpickler;

/* The steps below return NULL, or what is wrong. */
static const char NO_MEMORY[] = "out of memory", CUT_SHORT[] = "it ends too soon",
                  TOO_MANY[] = "it holds over 4 million values", NO_OPERAND[] = "a value is missing";

static uint64_t little_endian(const char *bytes, int64_t count) {
    uint64_t value = 0;
    memcpy(&value, bytes, (size_t)count);
    return value;
}

static const char *read_argument(Unpickler *machine, const Opcode *instruction, PickleValue *argument) {
    uint64_t left = (uint64_t)(machine->end - machine->at), length = (uint64_t)instruction->bytes;
    if (instruction->bytes == LINE) {
        const char *newline = memchr(machine->at, '\n', left);
        length = newline ? (uint64_t)(newline - machine->at) : UINT64_MAX;
    } else if (instruction->length_bytes) {
        if (left < (uint64_t)instruction->length_bytes)
            return CUT_SHORT;
        length = little_endian(machine->at, instruction->length_bytes);
        machine->at += instruction->length_bytes;
        left -= (uint64_t)instruction->length_bytes;
    }
    if (length > left)
        return CUT_SHORT;
    *argument = (PickleValue){PICKLE_TEXT, .integer = (int64_t)length, .text = machine->at};
    machine->at += length + (instruction->bytes == LINE);
    return NULL;
}

static PickleValue value_of(const Opcode *instruction, PickleValue argument) {
    int64_t length = argument.integer;
    if (instruction->kind == PICKLE_TEXT)
        return argument;
    if (instruction->kind != PICKLE_INTEGER)
        return (PickleValue){instruction->kind};
    if (length > 8)
        return (PickleValue){PICKLE_OTHER};
    uint64_t bits = length ? little_endian(argument.text, length) : (uint64_t)instruction->constant;
    bool is_signed = instruction->length_bytes || length == 4;
    if (is_signed && length > 0 && length < 8 && bits >> (8 * length - 1))
        bits |= UINT64_MAX << 8 * length;
    return (PickleValue){PICKLE_INTEGER, .integer = (int64_t)bits};
}

static const char *push(Unpickler *machine, Indices *list, int64_t index) {
    if (++machine->references > PICKLE_MAX_VALUES)
        return TOO_MANY;
    return CVY_PUSH(*list, (int32_t)index) ? NULL : NO_MEMORY;
}

static const char *move_items(Unpickler *machine, int64_t first, int64_t target) {
    PickleValue *value = &machine->pickle->values.items[target];
    for (int64_t i = first; i < machine->stack.count; i++)
        if (!CVY_PUSH(value->items, machine->stack.items[i]))
            return NO_MEMORY;
    machine->stack.count = first;
    return NULL;
}

/* Replaces the stack from `first` on by a new value that holds it. */
static const char *make(Unpickler *machine, PickleValue value, int64_t first) {
    if (!CVY_PUSH(machine->pickle->values, value))
        return NO_MEMORY;
    int64_t index = machine->pickle->values.count - 1;
    const char *fault = move_items(machine, first, index);
    return fault ? fault : push(machine, &machine->stack, index);
}

static const char *make_global(Unpickler *machine, const Opcode *instruction, PickleValue module) {
    int64_t first = machine->stack.count;
    PickleValue name;
    const char *fault = read_argument(machine, instruction, &name);
    fault = fault ? fault : make(machine, module, first);
    fault = fault ? fault : make(machine, name, first + 1);
    return fault ? fault : make(machine, (PickleValue){PICKLE_GLOBAL}, first);
}

static const char *remember(Unpickler *machine, int64_t slot, int32_t index) {
    /* cPickle numbered from 1, so slots may be skipped. */
    const char *fault = NULL;
    while (!fault && machine->memo.count <= slot)
        fault = push(machine, &machine->memo, 0);
    if (!fault)
        machine->memo.items[slot] = index;
    return fault;
}

static const char *step(Unpickler *machine) {
    if (machine->at == machine->end)
        return CUT_SHORT;
    const Opcode *instruction = &instructions[(uint8_t)*machine->at++];
    PickleValue argument;
    const char *fault = read_argument(machine, instruction, &argument);
    if (fault)
        return fault;
    Indices *stack = &machine->stack, *marks = &machine->marks;
    int64_t first = stack->count - instruction->takes;
    if (instruction->takes == TO_MARK)
        first = marks->count ? marks->items[--marks->count] : -1;
    if (first < 0 || first > stack->count)
        return NO_OPERAND;
    int32_t below = first ? stack->items[first - 1] : 0;
    int64_t slot = instruction->bytes > 0 ? (int64_t)little_endian(argument.text, argument.integer)
                                          : machine->memo.count;
    switch (instruction->action) {
    case DO_NOTHING:
        return NULL;
    case DO_MAKE:
        return make(machine, value_of(instruction, argument), first);
    case DO_GLOBAL:
        return make_global(machine, instruction, argument);
    case DO_EXTEND:
        return below ? move_items(machine, first, below) : NO_OPERAND;
    case DO_BUILD:
        if (below)
            machine->pickle->values.items[below].state = stack->items[--stack->count];
        return below ? NULL : NO_OPERAND;
    case DO_DROP:
        stack->count = first;
        return NULL;
    case DO_DUPLICATE:
        return below ? push(machine, stack, below) : NO_OPERAND;
    case DO_MARK:
        return push(machine, marks, stack->count);
    case DO_REMEMBER:
        return below ? remember(machine, slot, below) : NO_OPERAND;
    case DO_RECALL:
        return slot < machine->memo.count ? push(machine, stack, machine->memo.items[slot]) : NO_OPERAND;
    case DO_STOP:
        machine->pickle->root = &machine->pickle->values.items[stack->items[first]];
        return NULL;
    default:
        return "an instruction is not one of the binary protocols'";
    }
}

convoy_status cvy_pickle_parse(const char *data, int64_t size_bytes, Pickle *out, convoy_error *err) {
    *out = (Pickle){0};
    Unpickler machine = {data, data + cvy_min(size_bytes, PICKLE_MAX_BYTES), out};
    const char *fault = CVY_PUSH(out->values, (PickleValue){PICKLE_OTHER}) ? NULL : NO_MEMORY;
    while (!fault && !out->root)
        fault = step(&machine);
    out->size_bytes = machine.at - data;
    free(machine.stack.items);
    free(machine.marks.items);
    free(machine.memo.items);
    if (fault == NO_MEMORY)
        return CVY_OUT_OF_MEMORY(err);
    if (fault == CUT_SHORT && size_bytes > PICKLE_MAX_BYTES)
        fault = "it is longer than 256 MiB";
    return fault ? CVY_FAIL(err, CONVOY_ERROR_INPUT, "at byte %" PRId64 " of its pickle, %s", out->size_bytes,
                            fault)
                 : CONVOY_OK;
}

void cvy_pickle_release(Pickle *pickle) {
    for (int64_t i = 0; i < pickle->values.count; i++)
        free(pickle->values.items[i].items.items);
    free(pickle->values.items);
    *pickle = (Pickle){0};
}

bool cvy_pickle_is_text(const PickleValue *value, const char *text) {
    return value->kind == PICKLE_TEXT && (size_t)value->integer == strlen(text) &&
           memcmp(value->text, text, strlen(text)) == 0;
}
