/*
 * The proof of a join secret, against an attacker who owns the network.
 *
 * It follows `gate`, `join::client` and `control::reception` in crates/proto. Cryptography is
 * ideal: a sealed message is known by its key, and opens under no other. Whatever opens is taken
 * to parse, which favours the attacker. Both ends of a TLS connection share an exporter that no
 * other connection has, and nobody between them can read or write it.
 */

#include "properties.pml"

mtype = {
    no_stranger_is_admitted,
    no_stranger_is_parent,
    a_pin_beats_the_secret,
    a_key_seals_once,
    nobody_joins
};

/* The joiner's two dials come first, and then the attacker's two to the controller. */
#define DIALS 2
#define CONNECTIONS 4

/* Tiers, directions and purposes. The joiner's tier is AGENT. */
#define AGENT 0
#define REGION 1
#define REQUEST 0
#define REPLY 1
#define QUERY 0
#define JOIN 1

#ifdef NO_EXPORTER
#define SALT(connection) 0
#else
#define SALT(connection) (connection)
#endif
#ifdef NO_DIRECTION
#define DIRECTION(it) 0
#else
#define DIRECTION(it) (it)
#endif
#ifdef NO_PURPOSE
#define PURPOSE(it) 0
#else
#define PURPOSE(it) (it)
#endif

/* Seal::cipher. Each tier has its own secret. */
#define KEY(tier, connection, direction, purpose) \
    ((tier) * 16 + SALT(connection) * 4 + DIRECTION(direction) * 2 + PURPOSE(purpose))
#define KEYS 32
#define TIER_OF(key) ((key) / 16)

bool is_pinned;
/* By tier. */
bool attacker_holds[2];
/* By key: an honest party has sealed a message, and the attacker has a copy of it. */
bool is_used[KEYS];
bool is_recorded[KEYS];

/* He can relay, replay or reflect any message that he has seen, on any connection that he ends. */
#define CAN_SEND(key) (is_recorded[key] || attacker_holds[TIER_OF(key)])

/* The nonce is zero, so a second message under one key would give both away. */
inline seal(key, is_to_attacker) {
    must(a_key_seals_once, !is_used[key]);
    is_used[key] = true;
    is_recorded[key] = is_recorded[key] || is_to_attacker
}

/* One sealed request of the joiner, and the answer. It blocks if none opens. */
inline exchange(purpose) {
    atomic { seal(KEY(AGENT, dial, REQUEST, purpose), is_intercepted) };
    atomic {
        if
        :: !is_intercepted -> seal(KEY(AGENT, dial, REPLY, purpose), false)
        :: is_intercepted && CAN_SEND(KEY(AGENT, dial, REPLY, purpose))
        fi
    }
}

/* JoinClient. The dials overlap, as those of a search do. */
proctype joiner(byte dial) {
    bool is_intercepted;

    /* The attacker passes the bytes on, or ends TLS with a chain of his own. */
    if
    :: is_intercepted = false
    :: is_intercepted = true
    fi;
#ifndef NO_PIN_CHECK
    /* ParentChain::check. succession.pml shows that his chain cannot lead from the pin. */
    !(is_pinned && is_intercepted);
#endif
    /* Only a pinned parent may get a Join with no Query before it. */
    if
    :: exchange(QUERY)
    :: is_pinned
    fi;
    exchange(JOIN);

    /* JoinClient::verdict has accepted. */
    must(no_stranger_is_parent, !is_intercepted || attacker_holds[AGENT]);
    must(a_pin_beats_the_secret, !(is_intercepted && is_pinned));
    reached(nobody_joins, !is_intercepted && !is_pinned)
}

/* Reception, with the attacker as its peer. It certifies the key that was proved in TLS: his. */
proctype reception(byte connection) {
    bool has_queried;
    bit tier;

    do
    :: atomic {
        if
        :: tier = AGENT
        :: tier = REGION
        fi
    };
        if
        :: atomic {
            !has_queried && CAN_SEND(KEY(tier, connection, REQUEST, QUERY)) ->
            has_queried = true;
            seal(KEY(tier, connection, REPLY, QUERY), true)
        }
        :: atomic {
            CAN_SEND(KEY(tier, connection, REQUEST, JOIN)) ->
            must(no_stranger_is_admitted, attacker_holds[tier]);
            seal(KEY(tier, connection, REPLY, JOIN), true)
        };
            break
        fi
    od
}

init {
    byte connection;

    atomic {
        if
        :: is_pinned = false
        :: is_pinned = true
        fi;
        if
        :: skip
        :: attacker_holds[AGENT] = true
        :: attacker_holds[REGION] = true
        fi;
        for (connection : 0 .. CONNECTIONS - 1) {
            if
            :: connection < DIALS -> run joiner(connection)
            :: else -> run reception(connection)
            fi
        }
    }
}
