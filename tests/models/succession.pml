/*
 * Who may lead a region: rollovers and restores, against a thief and a stranger.
 *
 * Each inline follows the function of its name in crates/proto/src/trust. Signatures are ideal, so
 * a statement holds only those that its author can make or copy.
 *
 * First the operator's history is chosen. It ends with `restore --stolen` and a rollover. The thief
 * has a copy of the disk from every moment before that restore, and the stranger has what is
 * public. Then a node, or a pinned joiner, hears their statements in any order, for ever.
 *
 * Statement::has_news_for is left out. It only refuses more, and never a `--stolen` restore.
 */

#include "properties.pml"

mtype = {
    another_key_waits,
    the_operator_wins,
    no_step_back,
    no_stranger_leads,
    a_pin_needs_backing,
    no_node_is_won_back,
    no_claim_ever_counts,
    no_pin_outlasts_a_restore
};

/* Operations before the last restore. */
#define STEPS 3
#define RESTORED (STEPS + 1)
#define LAST (STEPS + 2)

/* Recovery keys. */
#define NONE 0
#define FIRST_KEY 1
#define SECOND_KEY 2
#define THIEFS_KEY 3
#define THIEFS_OTHER_KEY 4
#define STRANGERS_KEY 5
#define BIT(it) (1 << (it))

/* The operator's CAs are numbered as they are made, from 0. */
#define FORGED_CA 5
#define FORGED_ROOT 6
#define CAS 7
/* Above every restore number and generation of the operator's. */
#define HIGHEST 99

/* Times count from the node's present, in steps of CLAIM_DELAY. */
#define NOW 0
#ifdef CLAIM_COUNTS_AT_ONCE
#define CLAIM_DELAY 0
#else
#define CLAIM_DELAY 1
#endif

/* `restore` and `by` are 0 for a CA that the one before has signed for. */
typedef Succession { byte ca; byte restore; byte by };
/* `old` has handed over to it, unless that is NONE. */
typedef RecoveryKey { byte key; byte old; byte registered_at };
typedef Statement {
    byte cas;
    Succession lineage[6];
    byte count;
    RecoveryKey keys[4];
    /* By CA, the set of recovery keys that it has signed for. */
    byte backings[CAS]
};
typedef KnownKey { byte key; byte claim_first; byte claim_key; byte counts_from };

/* The operator's statements. */
Statement history[LAST + 1];
byte newest_ca, last_backup, key_file;

/* Held. */
Statement held;
byte generation, outranked_by;
KnownKey known;

/* What really happened to the node. Only the properties read it. */
bool knew_the_key, has_heard_change, has_heard_claim, has_waited, is_recovered, was_misled;

/* The next offer. */
mtype:party = { operator, thief, stranger };
mtype:line = { same_ca, endorsed, restored, rerooted };
mtype:list = { no_claim, one_claim, two_claims, postdated_claim, handed_on };
mtype:party author;
mtype:line ending;
mtype:list claims;
byte base, signer;
bool drops_keys, is_met;

/* Locals and results of the inlines. None is read outside the step that wrote it. */
hidden Statement offered;
hidden KnownKey next;
hidden byte i, j, k, pin, set, led_cas, is_led, is_good, alike, start, due;
hidden byte restore_at, held_restore_at, offered_restore, held_restore;

#define NEWEST(it) it.lineage[it.cas - 1].ca
#define IN_FORCE(it, time) \
    (it.claim_key != NONE && (time) >= it.counts_from -> it.claim_key : it.key)

inline copy_lineage(to, from) {
    to.cas = from.cas;
    for (i : 0 .. 5) {
        to.lineage[i].ca = from.lineage[i].ca;
        to.lineage[i].restore = from.lineage[i].restore;
        to.lineage[i].by = from.lineage[i].by
    }
}

inline copy(to, from) {
    copy_lineage(to, from);
    to.count = from.count;
    for (i : 0 .. 3) {
        to.keys[i].key = from.keys[i].key;
        to.keys[i].old = from.keys[i].old;
        to.keys[i].registered_at = from.keys[i].registered_at
    };
    for (i : 0 .. CAS - 1) { to.backings[i] = from.backings[i] }
}

inline back(backer, keyset) { offered.backings[backer] = offered.backings[backer] | (keyset) }

inline back_recovery_key() {
    if
    :: offered.count > 0 -> back(NEWEST(offered), BIT(offered.keys[offered.count - 1].key))
    :: else
    fi
}

inline push_ca(new, number, recovery_key) {
    offered.lineage[offered.cas].ca = new;
    offered.lineage[offered.cas].restore = number;
    offered.lineage[offered.cas].by = recovery_key;
    offered.cas++
}

inline register(new, former, date) {
    offered.keys[offered.count].key = new;
    offered.keys[offered.count].old = former;
    offered.keys[offered.count].registered_at = date;
    offered.count++
}

/* To `set`. */
inline add_successors() {
    for (k : 0 .. offered.count - 1) {
        if
        :: offered.keys[k].old != NONE && (set & BIT(offered.keys[k].old)) ->
            set = set | BIT(offered.keys[k].key)
        :: else
        fi
    }
}

/* Sets `is_led`. */
inline leads_from(from_ca) {
    led_cas = BIT(from_ca);
    set = 0;
    is_led = false;
    for (i : 0 .. offered.cas - 1) {
        if
        :: offered.lineage[i].restore > 0 ->
            for (j : 0 .. CAS - 1) { set = set | (led_cas & BIT(j) -> offered.backings[j] : 0) };
            add_successors();
#ifndef NO_BACKING_CHECK
            is_led = (set & BIT(offered.lineage[i].by)) != 0
#endif
        :: else
        fi;
        is_led = is_led || offered.lineage[i].ca == from_ca;
        led_cas = led_cas | (is_led -> BIT(offered.lineage[i].ca) : 0)
    }
}

/* The root's place if there is none. */
inline last_restore(it, place) {
    place = 0;
    for (i : 1 .. it.cas - 1) { place = (it.lineage[i].restore > 0 -> i : place) }
}

/* Sets `is_good`, and how the offered lineage compares with the held one. */
inline verify() {
    last_restore(offered, restore_at);
    last_restore(held, held_restore_at);
    offered_restore = offered.lineage[restore_at].restore;
    held_restore = held.lineage[held_restore_at].restore;
    alike = 0;
    do
    :: alike < held.cas && alike < offered.cas &&
        held.lineage[alike].ca == offered.lineage[alike].ca &&
        held.lineage[alike].restore == offered.lineage[alike].restore &&
        held.lineage[alike].by == offered.lineage[alike].by -> alike++
    :: else -> break
    od;
    leads_from(offered.lineage[0].ca);
    is_good = restore_at < alike || is_led
}

/* Clears `is_good` for a refusal. */
inline check_succession() {
    if
    :: offered_restore < outranked_by || offered_restore < held_restore -> is_good = false
    :: else ->
        if
        :: offered_restore > held_restore && IN_FORCE(known, NOW) == NONE ->
            leads_from(NEWEST(held));
            is_good = is_good && is_led
        :: offered_restore > held_restore && IN_FORCE(known, NOW) != NONE ->
            /* KnownKey::allows */
            set = BIT(IN_FORCE(known, NOW));
            add_successors();
#ifndef NO_RECOVERY_KEY_CHECK
            is_good = is_good && (set & BIT(offered.lineage[restore_at].by))
#endif
        :: else -> is_good = is_good && alike == held.cas
        fi
    fi
}

inline set_known(it, in_force, first, latest, time) {
    it.key = in_force;
    it.claim_first = first;
    it.claim_key = latest;
    it.counts_from = time
}

inline follow() {
    start = 0;
    for (i : 0 .. offered.count - 1) {
        start = (offered.keys[i].key == known.key -> i + 1 : start)
    };
    set_known(next, known.key, NONE, NONE, 0);
    for (i : start .. offered.count - 1) {
        k = offered.keys[i].key;
        j = offered.keys[i].old;
        if
        :: next.key == NONE || next.key == j -> set_known(next, k, NONE, NONE, 0)
        :: next.key != NONE && next.key != j && j != NONE && next.claim_key == j ->
            next.claim_key = k
        :: else ->
            due = (known.claim_first == k
                -> known.counts_from : offered.keys[i].registered_at + CLAIM_DELAY);
#ifdef DATES_ARE_BELIEVED
            j = IN_FORCE(next, due - CLAIM_DELAY);
#else
            j = IN_FORCE(next, (due - CLAIM_DELAY < NOW -> due - CLAIM_DELAY : NOW));
#endif
            set_known(next, j, k, k, due)
        fi
    };
    set_known(known, next.key, next.claim_first, next.claim_key, next.counts_from)
}

/* Held::replace */
inline replace() {
    /* A node that has followed the thief's restore before it heard the key is lost. */
    knew_the_key = knew_the_key || (known.key == NONE && ending != restored &&
        offered.count > 0 && offered.keys[0].key == FIRST_KEY);
    follow();
    copy_lineage(held, offered);
    generation = (author == operator -> base : HIGHEST);
    outranked_by = (outranked_by > offered_restore -> outranked_by : 0);

    has_heard_change = has_heard_change || (knew_the_key && known.key == SECOND_KEY);
    has_heard_claim = has_heard_claim || (author != operator && offered.count > 0 &&
        (claims != no_claim || offered.keys[offered.count - 1].key != known.key));
    was_misled = was_misled || (PROPERTY == no_node_is_won_back && ending == endorsed)
}

/* The node has met the controller, and has no statement yet. A claim that still waits ends. */
inline outrank() {
    outranked_by = (offered_restore > outranked_by -> offered_restore : outranked_by);
#ifndef CLAIM_OUTLASTS_RESTORE
    if
    :: known.counts_from > NOW -> set_known(known, known.key, NONE, NONE, 0)
    :: else
    fi
#endif
}

#define IS_LAST_RESTORE (author == operator && base >= RESTORED)

/* ParentChain::check if the node meets the author, and otherwise Held::update. */
inline hear() {
    verify();
    is_good = is_good && alike > 0;
    check_succession();
    if
    :: IS_LAST_RESTORE && knew_the_key && !has_waited ->
        must(the_operator_wins, is_good || (base == RESTORED && generation == LAST));
        reached(no_node_is_won_back, is_good && was_misled)
    :: else
    fi;
    if
    :: is_good ->
        must(no_stranger_leads, author != stranger);
        must(another_key_waits, !knew_the_key || ending != restored || has_waited);
        must(no_step_back, !is_recovered || IS_LAST_RESTORE);
        reached(no_claim_ever_counts, knew_the_key && ending == restored);
        if
        :: is_met && offered_restore > held_restore -> outrank()
        :: !is_met && (offered_restore > held_restore || offered.cas > held.cas ||
            author != operator || base > generation) -> replace()
        :: else
        fi;
        is_recovered = is_recovered || (IS_LAST_RESTORE && knew_the_key && !has_waited)
    :: else
    fi
}

/*
 * ParentChain::check, for a token with each pin. The thief's CA succeeds only those made before it,
 * and the stranger's none.
 */
inline join() {
    verify();
    for (pin : 0 .. newest_ca) {
        leads_from(pin);
        if
        :: is_good && is_led ->
            must(a_pin_needs_backing,
                author == operator || (author == thief && pin <= NEWEST(history[base])));
            reached(no_pin_outlasts_a_restore, IS_LAST_RESTORE &&
                pin > NEWEST(history[last_backup]) && pin < NEWEST(history[RESTORED]))
        :: else
        fi
    }
}

inline choose_base(highest) {
    do
    :: base < highest -> base++
    :: break
    od
}

inline choose_offer() {
    if
    :: author = operator; choose_base(LAST)
    :: author = stranger;
        choose_base(LAST);
        signer = STRANGERS_KEY;
        if
        :: ending = restored
        :: ending = rerooted
        fi
    :: author = thief;
        choose_base(STEPS);
        if
        :: ending = same_ca
        :: ending = endorsed
        :: ending = restored; signer = THIEFS_KEY
        :: ending = restored; signer = THIEFS_OTHER_KEY
        /* A key file is changed because it may have leaked. */
        :: has_heard_change -> ending = restored; signer = FIRST_KEY
        fi;
        if
        :: signer != THIEFS_OTHER_KEY -> claims = no_claim
        :: signer != THIEFS_OTHER_KEY -> claims = one_claim
        :: claims = two_claims
        :: claims = postdated_claim
        :: claims = handed_on
        fi;
        if
        :: drops_keys = false
        :: drops_keys = true
        fi
    fi
}

inline write_offer() {
    copy(offered, history[base]);
    if
    :: author == operator
    :: author == stranger ->
        register(STRANGERS_KEY, NONE, NOW);
        back(FORGED_ROOT, BIT(STRANGERS_KEY));
        back(FORGED_CA, BIT(STRANGERS_KEY));
        if
        /* A root of his own can sign for any public key. */
        :: ending == rerooted ->
            offered.cas = 0;
            push_ca(FORGED_ROOT, 0, NONE);
            push_ca(NEWEST(history[base]), 0, NONE)
        :: else
        fi;
        push_ca(FORGED_CA, HIGHEST, signer)
    :: author == thief ->
        back(NEWEST(history[base]), BIT(THIEFS_KEY) | BIT(THIEFS_OTHER_KEY));
        offered.count = (drops_keys -> 0 : offered.count);
        if
        :: claims != no_claim -> register(THIEFS_KEY, NONE, NOW)
        :: else
        fi;
        if
        :: claims == two_claims -> register(THIEFS_OTHER_KEY, NONE, NOW)
        :: claims == postdated_claim -> register(THIEFS_OTHER_KEY, NONE, NOW + 1)
        :: claims == handed_on -> register(THIEFS_OTHER_KEY, THIEFS_KEY, NOW)
        :: else
        fi;
        if
        :: ending == endorsed -> push_ca(FORGED_CA, 0, NONE)
        :: ending == restored -> push_ca(FORGED_CA, HIGHEST, signer)
        :: else
        fi
    fi
}

inline forget_offer() {
    author = 0; ending = 0; claims = 0; base = 0; signer = 0; drops_keys = false; is_met = false
}

inline publish() {
    back_recovery_key();
    copy(history[step], offered);
    step++
}

inline roll_over() {
    copy(offered, history[step - 1]);
    newest_ca++;
    push_ca(newest_ca, 0, NONE);
    publish()
}

/* The first, or one with --old-key-file. */
inline back_up() {
    copy(offered, history[step - 1]);
    register(key_file + 1, key_file, NOW);
    key_file++;
    last_backup = step;
    publish()
}

/* Authority::recover. Its number is from the clock. */
inline recover() {
    copy(offered, history[last_backup]);
    newest_ca++;
    push_ca(newest_ca, step, key_file);
    publish()
}

init {
    byte step = 1;

    atomic {
        history[0].cas = 1;
        do
        :: d_step { step < STEPS || (step == STEPS && key_file != NONE) -> roll_over() }
        :: d_step { step <= STEPS && key_file < SECOND_KEY -> back_up() }
        :: d_step { step <= STEPS && key_file != NONE -> recover() }
        :: step > STEPS -> break
        od;
        skip;
        d_step {
            recover();
            roll_over();
            /* By then it has merged the backings of the CAs that the backup missed. */
            for (i : 0 .. CAS - 1) {
                history[LAST].backings[i] = history[LAST].backings[i] | history[STEPS].backings[i]
            };
            skip
        }
    };
    if
    :: atomic { choose_offer(); d_step { write_offer(); join(); forget_offer() } }
    :: atomic {
        /* The node joined at any moment before the last restore. */
        choose_base(STEPS);
        author = operator;
        d_step { write_offer(); offered_restore = 0; replace(); forget_offer() }
    };
        do
        :: atomic {
            choose_offer();
            if
            :: is_met = false
            /* Meeting changes nothing unless it shows a restore. */
            :: author == operator || ending == restored -> is_met = true
            fi;
            d_step { write_offer(); hear(); forget_offer() }
        }
        /* Thirty days pass. */
        :: d_step {
            known.counts_from = (known.counts_from > NOW -> known.counts_from - 1 : NOW);
            has_waited = has_heard_claim && !is_recovered
        }
        od
    fi
}
