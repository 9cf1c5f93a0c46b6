/* A search checks every `must`, or with -DPROPERTY=name only that one. */

mtype = { every_property };

#ifndef PROPERTY
#define PROPERTY every_property
#endif

#define must(property, holds) \
    assert((PROPERTY != every_property && PROPERTY != property) || (holds))

/* A claim that a good outcome never comes. It is checked only by name, and should be refuted. */
#define reached(denial, outcome) assert(PROPERTY != denial || !(outcome))
