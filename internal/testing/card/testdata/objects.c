// The table of handles. An object that another uses cannot be destroyed.
#include "card.h"

#include <stdlib.h>

// Lower handles are left out, since a key made of them could be MLX5_INVALID_LKEY.
enum { FIRST_HANDLE = 2 };

struct object *live[KINDS];
static struct object *table[MAX_OBJECTS];
static const char *const names[KINDS] = {"flow", "QP", "CQ", "completion channel", "MR", "PD", "connection ID", "device"};

// object_new gives zeroed memory that starts with a struct object, or NULL.
void *object_new(int file, enum kind kind, size_t size)
{
	uint32_t handle = FIRST_HANDLE;
	while (handle < MAX_OBJECTS && table[handle])
		handle++;
	struct object *object = handle < MAX_OBJECTS ? calloc(1, size) : NULL;
	if (!object)
		return NULL;
	*object = (struct object){.kind = kind, .handle = handle, .file = file, .next = live[kind]};
	count(Open, 1);
	return table[handle] = live[kind] = object;
}

void *object_find(int file, enum kind kind, uint32_t handle)
{
	struct object *object = handle < MAX_OBJECTS ? table[handle] : NULL;
	return object && object->file == file && object->kind == kind ? object : NULL;
}

void object_use(struct object *user, struct object *used)
{
	struct object **slot = user->uses;
	while (*slot)
		slot++;
	*slot = used;
	used->users++;
}

// object_destroy takes NULL for a handle that was not found.
int object_destroy(struct object *object)
{
	STRICT(object, "an object was destroyed twice");
	if (!object)
		return EINVAL;
	STRICT(!object->users, "%s destroyed before %d of the objects that use it", names[object->kind], object->users);
	if (object->users)
		return EBUSY;
	if (object->release)
		object->release(object);
	for (size_t i = 0; i < COUNT(object->uses) && object->uses[i]; i++)
		object->uses[i]->users--;
	struct object **link = &live[object->kind];
	while (*link != object)
		link = &(*link)->next;
	*link = object->next;
	table[object->handle] = NULL;
	free(object);
	count(Open, -1);
	return 0;
}

void objects_close(int file)
{
	for (enum kind kind = 0; kind < KINDS; kind++)
		for (struct object *object = live[kind], *next; object; object = next) {
			next = object->next;
			if (object->file != file)
				continue;
			// The model is not told when a channel is closed.
			STRICT(kind == CHANNEL || kind >= CM_ID, "device closed before its %s", names[kind]);
			object_destroy(object);
		}
}
